"""For each token, only the most active neurons of a gated FFN count.

depute chat model.litertlm --patch examples/top_k_ffn.py
"""

import numpy as np


def ffn(hidden, weights, share=0.5):
    neurons = weights.activation(hidden @ weights.gate.T) * (hidden @ weights.up.T)
    least = np.sort(abs(neurons))[:, [-round(share * neurons.shape[1])]]
    return np.where(abs(neurons) >= least, neurons, 0) @ weights.down.T
