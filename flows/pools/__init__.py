"""Where units run: in local processes, or in processes on a Dask cluster's workers."""
