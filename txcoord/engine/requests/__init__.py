"""What callers ask for between passes. Most of it needs only the database."""
