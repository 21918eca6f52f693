"""The profile HMM and HMM-HMM comparison."""
