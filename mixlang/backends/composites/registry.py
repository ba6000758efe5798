"""The lowering class of each composite node type."""

from collections.abc import Mapping
from typing import Any

from mixlang.backends.composites.base import Composite
from mixlang.backends.composites.censored import CensoredComposite
from mixlang.backends.composites.gaussian_process import GaussianProcessComposite
from mixlang.backends.composites.mixture import MixtureComposite
from mixlang.backends.composites.mv_normal import MVNormalComposite
from mixlang.backends.composites.truncated import TruncatedComposite
from mixlang.backends.composites.zero_augmented import HurdleComposite, ZeroInflatedComposite
from mixlang.ir.distributions import (
    CensoredNode,
    GaussianProcessNode,
    HurdleNode,
    MixtureNode,
    MVNormalNode,
    TruncatedNode,
    ZeroInflatedNode,
)

COMPOSITES: Mapping[type, type[Composite[Any]]] = {
    CensoredNode: CensoredComposite,
    GaussianProcessNode: GaussianProcessComposite,
    HurdleNode: HurdleComposite,
    MixtureNode: MixtureComposite,
    MVNormalNode: MVNormalComposite,
    TruncatedNode: TruncatedComposite,
    ZeroInflatedNode: ZeroInflatedComposite,
}
