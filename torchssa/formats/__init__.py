"""Model files, tables and result files: the only code that touches a user's file."""
