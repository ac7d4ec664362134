"""SFTP version 3, over any channel."""
