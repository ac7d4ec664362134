"""The reading half of SFTP version 3, over any channel."""
