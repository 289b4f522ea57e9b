"""Plants seeded faults in real models, audits them, and scores the findings. `__main__` gives the usage."""
