"""One file per objective. A new method is a `Method` subclass, a line here, and its name in `config.METHODS`."""

from evae.methods.bnn import BNN
from evae.methods.consistency import Consistency
from evae.methods.evae import EncapsulatedVAE
from evae.methods.fixmatch import FixMatch
from evae.methods.ladder import Ladder
from evae.methods.mean_teacher import MeanTeacher
from evae.methods.method import Method
from evae.methods.s3c import S3C
from evae.methods.saas import SaaS
from evae.methods.supervised import Supervised
from evae.methods.vae import SingleVAE
from evae.methods.vat import VAT, VATEntMin

REGISTRY: dict[str, type[Method]] = {
    "evae": EncapsulatedVAE,
    "vae": SingleVAE,
    "supervised": Supervised,
    "consistency": Consistency,
    "fixmatch": FixMatch,
    "vat": VAT,
    "vat-entmin": VATEntMin,
    "mean-teacher": MeanTeacher,
    "ladder": Ladder,
    "saas": SaaS,
    "s3c": S3C,
    "bnn": BNN,
}
