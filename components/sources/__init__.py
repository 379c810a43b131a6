"""Where bytes come from: files, archives, HTTP and S3."""
