"""Sets of up to 64 members as words."""

from cumulant.numerics.kernels import i64, inner, u


@inner
def count_bits(word: int) -> int:
    """LLVM knows this sequence, and makes it one instruction."""
    bits = u(word)
    bits -= (bits >> u(1)) & u(0x5555555555555555)
    bits = (bits & u(0x3333333333333333)) + ((bits >> u(2)) & u(0x3333333333333333))
    return i64((((bits + (bits >> u(4))) & u(0x0F0F0F0F0F0F0F0F)) * u(0x0101010101010101)) >> u(56))
