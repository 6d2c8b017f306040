"""Branch-free scalar arithmetic for kernels: selects, random numbers, and elementary functions.

Nothing here calls libm or fuses a multiply with an add. The first would stop the vectoriser;
the second would let a vector lane and a scalar tail differ in the last bit.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

#: A pointer.
Memory = Any

# Without error_model="numpy" a division carries a branch, and without _nrt=False an array
# argument carries a reference count: either keeps a loop scalar. Only CUDA's simulator calls
# these functions from Python, and leaving their wrappers out halves the time to compile.
inline: Any = numba.njit(
    forceinline=True,
    error_model="numpy",
    _nrt=False,
    no_cpython_wrapper=not numba.config.ENABLE_CUDASIM,
    no_cfunc_wrapper=True,
    no_rewrites=True,
)

U64: Any = np.uint64
I64: Any = np.int64
F64: Any = np.float64

INF, NAN = math.inf, math.nan
LN2 = math.log(2)
LN2_HIGH = math.floor(LN2 * 2**32) / 2**32
LN2_LOW = 1.9082149292705877e-10  # ln 2 - LN2_HIGH, past float64's precision for ln 2
# These sum to pi. The first two are short, so that their multiples are exact.
PI_HIGH, PI_MIDDLE, PI_LOW = 3.141592651605606, 1.984187036896401e-09, 1.2246467991473532e-16
GOLDEN = U64(0x9E3779B97F4A7C15)


@inline
def where(condition: bool, then: float, otherwise: float) -> float:
    """Both values are computed first, so this becomes a select and not a branch."""
    return then if condition else otherwise


@inline
def minimum(a: float, b: float) -> float:
    """NaN if either is, as in NumPy."""
    return a if (a < b) | (a != a) else b


@inline
def maximum(a: float, b: float) -> float:
    return a if (a > b) | (a != a) else b


@intrinsic(target="generic")
def floor(_: Any, x: Any) -> Any:
    """LLVM's own: `math.floor` gives an integer on the CPU, and CUDA has no `np.floor`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = builder.module.declare_intrinsic("llvm.floor", [values[0].type])
        return builder.call(function, values)

    return numba.float64(numba.float64), generate


@intrinsic(target="generic")
def pointer(_: Any, array: Any) -> Any:
    """The address of an array's data, which is indexed with no test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return numba.types.CPointer(array.dtype)(array), generate


@inline
def after(x: float) -> float:
    """The next float up, for a time. Times before 0 need no such precision."""
    return where((x >= 0.0) & (x < INF), I64(F64(abs(x)).view(np.int64) + 1).view(np.float64), x)


@inline
def before(x: float) -> float:
    """The next float down from a positive one."""
    return F64(I64(F64(x).view(np.int64) - 1).view(np.float64))


@inline
def mix(z: Any) -> Any:
    """SplitMix64's finaliser."""
    z = (z ^ (z >> U64(30))) * U64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> U64(27))) * U64(0x94D049BB133111EB)
    return z ^ (z >> U64(31))


@inline
def uniform(a: Any, b: Any) -> tuple[float, Any, Any]:
    """One step of xoroshiro128+: a draw from the open interval (0, 1), and the next state."""
    from_one = U64(((a + b) >> U64(12)) | U64(0x3FF0000000000000)).view(np.float64)
    b = b ^ a
    a = ((a << U64(24)) | (a >> U64(40))) ^ b ^ (b << U64(16))
    return from_one - (1.0 - 2.0**-53), a, (b << U64(37)) | (b >> U64(27))


@inline
def quick_log(x: float) -> float:
    """The logarithm of a positive normal float, to a relative 2e-15."""
    # Split x into 2**exponent * m, with m between sqrt(1/2) and sqrt(2).
    shifted = U64(F64(x).view(np.uint64) + U64(0x3FF0000000000000 - 0x3FE6A09E667F3BCD))
    m = U64((shifted & U64(2**52 - 1)) + U64(0x3FE6A09E667F3BCD)).view(np.float64)
    # AVX2 cannot convert integers to floats, but can put one in the low bits of 2**52.
    exponent = U64((shifted >> U64(52)) | U64(0x4330000000000000)).view(np.float64) - (
        2.0**52 + 1023
    )
    z = (m - 1.0) / (m + 1.0)
    w = z * z
    w2 = w * w
    # log m = 2 atanh z. These are a Chebyshev fit to (2 atanh z - 2z) / z**3, in z**2.
    low = (2.0 + w * 0.6666666666666208) + w2 * (0.40000000011206505 + w * 0.2857142413832416)
    high = (0.22222862280108716 + w * 0.18140193802865992) + w2 * 0.16621817152858928
    return exponent * LN2 + z * (low + w2 * w2 * high)


@inline
def quick_exp(x: float) -> float:
    """The exponential, to a relative 5e-16; 0 below 1e-307 and infinite above 8e307."""
    nearest = x * (1 / LN2) + 1.5 * 2.0**52  # its low bits are now the integer nearest x / ln 2
    k = nearest - 1.5 * 2.0**52
    r = (x - k * LN2_HIGH) - k * LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600)
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    scale = U64((F64(nearest).view(np.uint64) + U64(1023)) << U64(52)).view(np.float64)
    return where(x < -707.0, 0.0, where(x > 709.0, INF, series * scale))


@inline
def quick_pow(x: float, y: float) -> float:
    """`x ** y`, to a relative 2e-15 times the size of its logarithm."""
    size = abs(x)
    logarithm = where(size == 0.0, -INF, where(size < INF, quick_log(size), size))
    negative = where(floor(y) == y, where(floor(y * 0.5) == y * 0.5, 1.0, -1.0), NAN)
    return quick_exp(where(y == 0.0, 0.0, y * logarithm)) * where(x < 0.0, negative, 1.0)


@inline
def _wave(x: float, shift: float) -> float:
    """sin(x + shift * pi), to 4e-16 or, past x = 1e8, to the precision of x."""
    nearest = floor(x * (1 / math.pi) + (shift + 0.5))
    turns = nearest - shift
    r = ((x - turns * PI_HIGH) - turns * PI_MIDDLE) - turns * PI_LOW
    w = r * r
    w2 = w * w
    # A Chebyshev fit to (sin r - r) / r**3, in r**2.
    low = (-0.16666666666666666 + w * 0.008333333333333316) + w2 * (
        -0.00019841269841254885 + w * 2.7557319219139183e-06
    )
    high = (-2.505210761393476e-08 + w * 1.6058977114074673e-10) + w2 * (
        -7.643963965925357e-13 + w * 2.731365867494017e-15
    )
    value = r + r * w * (low + w2 * w2 * high)
    # Peaks are exactly 1, so that 1 - cos(0) is 0 and not negative.
    value = where(abs(value) > 1.0 - 4e-16, math.copysign(1.0, value), value)
    return value * (1.0 - 4.0 * (nearest * 0.5 - floor(nearest * 0.5)))


@inline
def sin(x: float) -> float:
    return _wave(x, 0.0)


@inline
def cos(x: float) -> float:
    return _wave(x, 0.5)
