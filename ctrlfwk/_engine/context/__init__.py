"""What an author's code is handed, and what it may answer."""
