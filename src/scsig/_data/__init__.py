"""Reading and writing the user's objects: containers, storage keys, streaming, gene matching and messages."""
