"""Figures as printed in Bai, Quan and Luo, Applied Sciences, 2019 (CC BY 4.0)."""

ALPHAS = (0.0, 0.0001, 0.001, 0.01, 0.1, 1.0, 5.0, 10.0, 15.0, 20.0, 25.0)

# Table 2: the mean rating of ten people, from 1 (most similar) to 5.
RATINGS = dict(zip(ALPHAS, (2.5, 2.6, 2.9, 2.6, 1.2, 1.1, 3.7, 2.9, 3.2, 2.9, 3.3), strict=True))

# Table 3: test error in per cent, on CIFAR-10 with 4,000 labels.
EVAE_ERRORS = dict(zip(ALPHAS, (22.5, 18.3, 18.2, 19.5, 21.7, 46.4, 47.8, 47.6, 47.4, 48.3, 47.6), strict=True))
BASELINE_ERRORS = {
    "s3c": 28.1,
    "ladder": 16.5,
    "vat": 24.1,
    "bnn": 24.1,
    "vat-entmin": 10.55,  # This and the next two are other people's results, which the paper quotes.
    "mean-teacher": 12.31,
    "saas": 10.94,
}
