"""What outlives a process: the database, the stored files, and the model file format."""
