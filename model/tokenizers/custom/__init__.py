"""A vocabulary that is only an object with encode and decode. Its own code reads prompts and writes text."""
