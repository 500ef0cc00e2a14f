"""The settings of the residual network."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from chainsets.residues import UNKNOWN_TYPE
from trainables.settings import DecayRate, FiniteFloat, PredictorSettings, StrictInteger, added

DILATIONS = (1, 2, 4, 8)
"""The dilation of each block in a stage."""
KERNEL_SIZE = 3
FIRST_RADIUS = 4
"""The radius of the first layer for one-hot input."""


class ResidualSettings(PredictorSettings):
    """Stages of gated, dilated residual blocks, with the chain's mean as context between them."""

    network = "trainables.networks.residual:Residual"
    is_batch_invariant = True

    model: str = "residual"
    width: Annotated[StrictInteger, Field(ge=8, le=2048)] = 128
    stages: Annotated[StrictInteger, Field(ge=1, le=32)] = 2
    dropout: Annotated[FiniteFloat, Field(ge=0, lt=1)] = 0
    """The dropout rate of a dense input's channels and of each block's gated units."""
    offset_decay: DecayRate = added(0.0)
    """For one-hot input: decoupled decay of the first layer, at this rate × (offset / 8)²."""
    mutation: Annotated[FiniteFloat, Field(ge=0, le=1)] = 0
    """During training, resample up to this fraction of a chain's residues from its profile."""
    profile_noise: Annotated[FiniteFloat, Field(ge=0, le=1)] = added(0.0)
    """During training, give this fraction of the chains the profile of a shallower alignment."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The dtype of training. Validation, scoring and prediction always use float32."""

    @field_validator("mutation")
    @classmethod
    def _normalize_mutation(cls, rate: float, info: ValidationInfo) -> float:
        # `mutation` has no effect on other inputs, so all values must give the same trial id.
        if rate and (alphabet := info.data.get("alphabet")):
            raise ValueError(f"{rate:g} needs all 20 amino acids, not alphabet={alphabet}")
        return rate if info.data.get("input") == "sequence" else 0

    @field_validator("profile_noise")
    @classmethod
    def _normalize_profile_noise(cls, rate: float, info: ValidationInfo) -> float:
        return rate if "profile" in info.data.get("input", "").split("+") else 0

    @property
    def profile_channels(self) -> slice:
        """The input channels that hold the profile, if the input has one."""
        preceding_parts = self.input_type.parts[: self.input.split("+").index("profile")]
        start = sum(part.channels for part in preceding_parts)
        return slice(start, start + UNKNOWN_TYPE)

    @property
    def auxiliary_losses(self) -> dict[str, float]:
        return super().auxiliary_losses | ({"profile": 1.0} if self.mutation else {})

    @property
    def first_kernel_size(self) -> int:
        """The kernel size of the first layer."""
        return 2 * FIRST_RADIUS + 1 if self.input_type.one_hot else 1

    @property
    def features(self) -> int:
        return self.width

    @property
    def network_weights(self) -> int:
        width, input_type = self.width, self.input_type
        first = (self.first_kernel_size * input_type.channels + 1) * width
        block = (KERNEL_SIZE * width + 1) * 2 * width + width**2
        context = (width + 1) * width + width**2
        native = (KERNEL_SIZE * (UNKNOWN_TYPE + 1) + 1) * width * (self.mutation > 0)
        last = (width + 1) * 2 * width + width**2
        stages = self.stages * len(DILATIONS) * block + (self.stages - 1) * context
        return first + stages + native + last
