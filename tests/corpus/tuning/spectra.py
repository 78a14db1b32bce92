"""The mean power spectrum of many signals."""
import numpy as np

signals = np.random.default_rng(1).standard_normal((3000, 4096))
centred = signals - signals.mean(axis=1, keepdims=True)
spectra = np.fft.rfft(centred * np.hanning(4096))
print((np.abs(spectra) ** 2).mean(axis=0).argmax())
