"""What outlives a process: the database and the stored files."""
