"""What Letterpress does, with no HTTP in it. The routes, the library and the command line all call this."""
