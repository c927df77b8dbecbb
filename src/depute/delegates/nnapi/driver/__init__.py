"""All that talks to libneuralnetworks.so."""
