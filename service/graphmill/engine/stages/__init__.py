"""The stages of a job, one in each file. `base` has their signature, and `pipeline.STAGES` has their order."""
