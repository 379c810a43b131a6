"""One module for each thing that a user asks. The command line, Python and the dashboard all call these."""
