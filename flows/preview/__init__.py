"""A look at a sample of the data, before any work: are the names right, and how large is the job?"""
