"""TFLite models, into the IR. Integer ops get the arithmetic of LiteRT's reference kernels, bit for bit."""
