"""The passes over a `Junction`'s cliques.

Clique c has the entries `entry_start[c]:entry_start[c + 1]`, with its own variable fastest, and sends the message
`message_start[c]:message_start[c + 1]`. `reads` lists, for each entry in turn, the slots and messages that it adds up.
"""

import numpy as np

from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs, Out, kernel, vector_kernel
from cumulant.numerics.subtables import align, span


@kernel
def list_reads(
    states: Ints, order: Ints, input_start: Longs, inputs: Ints, table_start: Longs, scope_start: Longs, scopes: Ints,
    reads: Out[Ints],
) -> None:  # fmt: skip
    """The tables are the unary terms, the factors, and then each clique's message."""
    strides, begin = np.zeros(len(states), np.int32), 0
    for clique, v in enumerate(order):
        count, message = input_start[clique + 1] - input_start[clique], len(table_start) - 1 - len(order) + clique
        index = np.empty(table_start[message + 1] - table_start[message], np.int32)
        for k in range(count):
            table = inputs[input_start[clique] + k]
            stride = align(span(scope_start, table), span(scope_start, message), v, states, scopes, strides, index)
            for i in range(len(index)):
                for state in range(states[v]):
                    reads[begin + (i * states[v] + state) * count + k] = table_start[table] + index[i] + state * stride
        begin += len(index) * states[v] * count


@kernel
def condition_cliques(
    entry_start: Longs, message_start: Longs, input_start: Longs, reads: Ints, logs: Out[Floats],
    conditionals: Out[Floats], chances: Out[Floats],
) -> None:  # fmt: skip
    """Each variable's distribution given its separator, and then the probability of each slot and message entry."""
    cursor = 0
    for clique in range(len(entry_start) - 1):
        count, first = input_start[clique + 1] - input_start[clique], entry_start[clique]
        states = (entry_start[clique + 1] - first) // (message_start[clique + 1] - message_start[clique])
        for message in range(message_start[clique], message_start[clique + 1]):
            peak, total = -1e300, 0.0
            for entry in range(first, first + states):
                value = 0.0
                for k in range(cursor, cursor + count):
                    value += logs[reads[k]]
                conditionals[entry], peak = value, max(peak, value)
                cursor += count
            for entry in range(first, first + states):
                conditionals[entry] = np.exp(conditionals[entry] - peak)
                total += conditionals[entry]
            for entry in range(first, first + states):
                conditionals[entry] /= max(total, 1.0)
            logs[message] = peak + np.log(total)
            first += states
    for clique in range(len(entry_start) - 2, -1, -1):
        count, first = input_start[clique + 1] - input_start[clique], entry_start[clique]
        states = (entry_start[clique + 1] - first) // (message_start[clique + 1] - message_start[clique])
        for entry in range(entry_start[clique + 1] - 1, first - 1, -1):
            chance = conditionals[entry] * chances[message_start[clique] + (entry - first) // states]
            cursor -= count
            for k in range(cursor, cursor + count):
                chances[reads[k]] += chance


@vector_kernel
def respond(
    entry_start: Longs, message_start: Longs, input_start: Longs, reads: Ints, conditionals: Floats, chances: Floats,
    values: Out[FloatRows], responses: Out[FloatRows], scratch: Out[Floats],
) -> None:  # fmt: skip
    """For each column g of `values`, Cov[slot, g]. On the way up, a message is E[the terms below | separator]."""
    cursor, lanes = 0, len(scratch)
    for clique in range(len(entry_start) - 1):
        count, entry = input_start[clique + 1] - input_start[clique], entry_start[clique]
        states = (entry_start[clique + 1] - entry) // (message_start[clique + 1] - message_start[clique])
        for message in range(message_start[clique], message_start[clique + 1]):
            for _ in range(states):
                conditional = conditionals[entry]
                for k in range(cursor, cursor + count):
                    read = reads[k]
                    for lane in range(lanes):
                        values[message, lane] += conditional * values[read, lane]
                entry += 1
                cursor += count
    for clique in range(len(entry_start) - 2, -1, -1):
        count, entry = input_start[clique + 1] - input_start[clique], entry_start[clique + 1]
        states = (entry - entry_start[clique]) // (message_start[clique + 1] - message_start[clique])
        for lane in range(lanes):  # a message's responses sum to 0, but for rounding that would build up
            drift = 0.0
            for message in range(message_start[clique], message_start[clique + 1]):
                drift += responses[message, lane]
            for message in range(message_start[clique], message_start[clique + 1]):
                responses[message, lane] -= drift * chances[message]
        for message in range(message_start[clique + 1] - 1, message_start[clique] - 1, -1):
            for _ in range(states):
                entry -= 1
                cursor -= count
                conditional = conditionals[entry]
                chance = conditional * chances[message]
                for lane in range(lanes):
                    scratch[lane] = conditional * responses[message, lane] - chance * values[message, lane]
                for k in range(cursor, cursor + count):
                    read = reads[k]
                    for lane in range(lanes):
                        scratch[lane] += chance * values[read, lane]
                for k in range(cursor, cursor + count):
                    read = reads[k]
                    for lane in range(lanes):
                        responses[read, lane] += scratch[lane]
