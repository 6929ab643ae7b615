"""The routes: thin translations to and from the engine."""
