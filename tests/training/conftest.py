import shutil

import pytest
from checkpoint_helpers import BATCH, CPU, build, furnish

from support.cli import Preheat


@pytest.fixture(scope="session")
def classifier_kernels(tmp_path_factory):
    preheat = Preheat(tmp_path_factory.mktemp("kernels"))
    furnish(preheat)
    build(preheat, *CPU, "--target", "cuda", *BATCH)
    return preheat.store / "v1/index"


@pytest.fixture
def with_kernels(preheat, classifier_kernels):
    """The store has no variant, and its kernel cache has those of the classifier's step."""
    shutil.copytree(classifier_kernels, preheat.store / "v1/index")
