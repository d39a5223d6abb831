"""The settings for drawing the splits that a user's files do not give."""

from __future__ import annotations

from typing import Self

from pydantic import BaseModel, Field, model_validator


class SplitSettings(BaseModel):
    valid_share: float = Field(default=0.1, ge=0, lt=1, description="The share for validation, without a valid file.")
    test_share: float = Field(default=0.1, ge=0, lt=1, description="The share for test, without a test file.")
    split_seed: int = Field(default=0, ge=0, description="Seeds the split, which is the same for every `seed`.")

    @model_validator(mode="after")
    def _something_is_left(self) -> Self:
        if self.valid_share + self.test_share >= 1:
            raise ValueError("valid_share and test_share leave nothing to train on; make their sum less than 1")
        return self
