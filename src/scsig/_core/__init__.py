"""What the public calls share: containers, checks, gene matching and storage."""
