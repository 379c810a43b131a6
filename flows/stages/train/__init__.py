"""The train stage: examples, trials, boosting, evaluation and publishing."""
