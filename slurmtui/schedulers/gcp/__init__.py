"""Google Cloud: a VM for each task through Cloud Batch, and its files in a bucket."""
