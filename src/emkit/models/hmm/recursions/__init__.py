"""Forward-backward and Viterbi: on strands for a homogeneous chain, and phase by phase for any other."""
