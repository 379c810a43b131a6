"""`shard`: the size of a piece of work."""

from pydantic import ByteSize, Field

from shardwise.config.sections.base import Section

MAX_SHARD_BYTES = 2**30


class ShardConfig(Section):
    size: ByteSize = Field(
        default=ByteSize(64_000_000),
        ge=1,
        le=MAX_SHARD_BYTES,
        description="Uncompressed bytes in a shard, and in a part of a source. At most 1GiB.",
    )
