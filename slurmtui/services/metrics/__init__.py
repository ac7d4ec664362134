"""The numbers and links that jobs write: finding, following and saving them."""
