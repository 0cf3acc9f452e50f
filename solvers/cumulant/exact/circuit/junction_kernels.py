"""The passes over a `Junction`'s cliques.

Clique c has the entries `entry_start[c]:entry_start[c + 1]`, with its own variable fastest, and sends the message
`message_start[c]:message_start[c + 1]`. `reads` lists, for each entry in turn, the slots and messages that it adds up.
"""

import numpy as np

from cumulant.numerics.kernels import FloatRows, Floats, Ints, Longs, Out, kernel, vector_kernel


@kernel
def list_reads(
    states: Ints, order: Ints, separator_start: Longs, separators: Ints, input_start: Longs, inputs: Ints,
    table_start: Longs, scope_start: Longs, scopes: Ints, strides: Out[Longs], reads: Out[Ints],
) -> None:  # fmt: skip
    begin = 0
    for clique in range(len(order)):
        count, size = input_start[clique + 1] - input_start[clique], 1
        for k in range(count):
            table, stride = inputs[input_start[clique] + k], 1
            for slot in range(scope_start[table + 1] - 1, scope_start[table] - 1, -1):
                strides[scopes[slot]] = stride
                stride *= states[scopes[slot]]
            reads[begin + k], size = table_start[table], 1
            for axis in range(separator_start[clique + 1], separator_start[clique] - 1, -1):
                variable = order[clique] if axis == separator_start[clique + 1] else separators[axis]
                for entry in range(size, size * states[variable]):
                    reads[begin + entry * count + k] = reads[begin + (entry - size) * count + k] + strides[variable]
                size *= states[variable]
                strides[variable] = 0
        begin += size * count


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
