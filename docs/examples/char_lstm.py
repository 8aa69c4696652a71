"""A character-level LSTM that learns a rhyme, and then recites it."""

import numpy as np

import oploom as ol
import oploom_nn as nn
import oploom_recurrent
from oploom_train import Adam, fit

TEXT = "a loom has warp, a loom has weft; the shuttle flies from right to left. "
ALPHABET, WINDOW = sorted(set(TEXT)), 16
codes = np.array([ALPHABET.index(letter) for letter in TEXT * 2])
windows = np.stack([codes[start : start + WINDOW + 1] for start in range(len(TEXT))])


def model(letters):
    embedded = nn.layers.embedding(letters.T, len(ALPHABET), 16, name="embedding")  # [time, batch, features]
    _, h, _ = oploom_recurrent.layers.lstm(embedded, 64, name="lstm")
    return nn.layers.linear(h[-1], len(ALPHABET), name="head")


data = {"letters": windows[:, :-1], "next": windows[:, -1]}
program = fit(model, data, loss="cross_entropy", optimizer=Adam(0.01), epochs=60, batch_size=24).program

executor, recited = ol.Executor(), list(codes[:WINDOW])
while len(recited) < len(TEXT):
    recited.append(executor.run(program, {"letters": np.array([recited[-WINDOW:]])})["out"].argmax())
print("".join(ALPHABET[code] for code in recited))
