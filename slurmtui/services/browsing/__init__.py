"""Walking a cluster's folders, and looking at the files in them."""
