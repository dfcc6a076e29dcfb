"""Start from 30 labels, label the images that evae suggests, and generate digits. It runs offline in about a minute.

The digits' own labels stand in for the person who would label the suggestions.
"""

import numpy as np

import evae

STEPS = 400

train, test = evae.read("digits"), evae.read("digits", split="test")
y = np.full(len(train), -1)  # -1 marks an unlabelled image.
for digit in range(10):
    y[np.flatnonzero(train.labels == digit)[:3]] = digit

accuracies = []
for more in (30, 0):
    model = evae.EVAE(steps=STEPS).fit(train.images, y)
    accuracies.append(model.score(test))
    print(f"{model.summary_['labelled']} labels: {accuracies[-1]:.1%} of unseen digits are classified correctly.")
    if more:
        rows = model.suggest(train.images, y, n=more)["id"].astype(int)
        y[rows] = train.labels[rows]

model.report("digits.html", test)
np.save("sevens.npy", model.sample(16, label=7))
print("Open digits.html. sevens.npy holds 16 generated digits.")
