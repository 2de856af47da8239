"""Indexing, scatters and writes in place. indexing.cpp reads the same words."""

import unittest

import torch

from cases import check_operations


def draw_indices(r, shape):
    """Words for a list of indices, and its tensors."""
    words, tensors, common, d = [], [], r.shape(0, 2, least=1), 0
    while d < len(shape) and r.random() < 0.85:
        n = shape[d]
        kind = r.choice("integer slice slice none ellipsis indices indices indices mask bool".split())
        if kind == "integer" and n > 0:
            words += [kind, r.randrange(-n, n)]
            d += 1
        elif kind == "slice":
            bounds = [r.maybe(r.randint(-n - 1, n + 1)) for _ in range(2)]
            words += [kind, *bounds, r.maybe(r.randint(1, 3))]
            d += 1
        elif kind == "none" and words.count("none") < 2:
            words.append(kind)
        elif kind == "bool" and r.random() < 0.3 and "bool" not in words:
            words += [kind, r.randint(0, 1)]
        elif kind == "ellipsis" and kind not in words:
            words.append(kind)
            d = r.randint(d, len(shape))
            for n in shape[d:]:
                words += ["indices"] if n > 0 and r.flag() else ["slice", None, None, None]
                if words[-1]:
                    tensors.append(r.laid_out(torch.randint(-n, n, r.part_of(common))))
            break
        elif kind == "indices" and n > 0:
            words.append(kind)
            tensors.append(r.laid_out(torch.randint(-n, n, r.part_of(common))))
            d += 1
        elif kind == "mask" and "mask" not in words:
            end = r.randint(d + 1, len(shape))
            words.append(kind)
            tensors.append(r.mask(shape[d:end]))
            common, d = [int(tensors[-1].values.sum())], end
    return " ".join(map(str, words)), tensors


def parsed(text, tensors):
    words, tensors = iter(text.split()), iter(tensors)

    def bound():
        return None if (word := next(words)) == "None" else int(word)

    readers = {
        "integer": bound,
        "bool": lambda: bool(bound()),
        "slice": lambda: slice(bound(), bound(), bound()),
        "none": lambda: None,
        "ellipsis": lambda: ...,
        "indices": lambda: next(tensors),
        "mask": lambda: next(tensors),
    }
    return tuple(readers[kind]() for kind in words)


def index_arguments(r):
    text, tensors = draw_indices(r, shape := r.shape())
    return [r.reals(shape), text, *tensors]


def written_at(x, places, values, accumulate):
    """Writes to row-major positions. PyTorch gives a gradient to an overwritten value too, so those
    are left out first."""
    places, values = places.flatten(), values.flatten()
    if not accumulate:
        last = {place: i for i, place in enumerate(places.tolist())}
        kept = torch.tensor(list(last.values()), dtype=torch.int64)
        places, values = places[kept], values[kept]
    return x.flatten().index_put((places,), values, accumulate).reshape(x.shape)


def index_put(x, text, value, accumulate, *tensors):
    places = torch.arange(x.numel()).reshape(x.shape)[parsed(text, tensors)]
    value = torch.as_tensor(value, dtype=x.dtype)
    return written_at(x, places, value.expand(places.shape), accumulate)


def put_arguments(draw_value):
    def draw(r):
        x, text, *tensors = index_arguments(r)
        try:
            shape = list(x.values[parsed(text, [each.values for each in tensors])].shape)
        except IndexError:
            shape = []
        return [x, text, draw_value(r, shape), r.flag(), *tensors]

    return draw


def scatter(x, dim, index, src):
    places = torch.arange(x.numel()).reshape(x.shape).gather(dim, index)
    result = written_at(x, places, src, False)
    torch.testing.assert_close(result, x.scatter(dim, index, src), rtol=0, atol=0, equal_nan=True)
    return result


def scatter_arguments(draw_source):
    def draw(r):
        dim = r.dim(shape := r.shape(1, least=1))
        sizes = [r.randint(1, size) for size in shape]
        sizes[dim] = r.size()
        return [r.reals(shape), dim, r.indices(shape[dim], sizes), draw_source(r, sizes)]

    return draw


def index_add_arguments(r):
    dim = r.dim(shape := r.shape(1, least=1))
    sizes = list(shape)
    sizes[dim] = r.size()
    index = r.indices(shape[dim], [sizes[dim]])
    return [r.reals(shape), dim, index, r.reals(sizes), r.choice([1, 1, -0.5])]


VIEWS = {
    "transpose": lambda x: x.transpose(0, -1),
    "last": lambda x: x[-1, None],
    "even": lambda x: x[::2],
}


def writes(x, text, weight):
    tensors, words = [x.clone()], text.split()
    for step, i, j in zip(words[::3], words[1::3], words[2::3]):
        target, value = tensors[int(i)], tensors[int(j)].mean().sin() * weight + 2
        if step in VIEWS:
            tensors.append(VIEWS[step](target))
        else:
            getattr(target, step)(*[value][step == "zero_" :])
    return tensors


def writes_arguments(r):
    words, count = [], 1
    for _ in range(r.randint(1, 10)):
        step = r.choice([*VIEWS, "copy_", "add_", "sub_", "mul_", "div_", "zero_"])
        words.append(f"{step} {r.randrange(count)} {r.randrange(count)}")
        count += step in VIEWS
    return [r.reals(r.shape(1, 3, least=1), r.flag()), " ".join(words), r.between(-1, 1, [])]


SWEPT_INDEXING = {
    "nonzero": (torch.nonzero, lambda r: [r.reals()]),
    "masked_select": (
        torch.masked_select,
        lambda r: [r.reals(r.part_of(s := r.shape())), r.mask(r.part_of(s))],
    ),
    "index": (lambda x, text, *tensors: x[parsed(text, tensors)], index_arguments),
    "scatter": (scatter, scatter_arguments(lambda r, sizes: r.reals(sizes))),
}

INDEXING = {
    **SWEPT_INDEXING,
    "index_put": (index_put, put_arguments(lambda r, shape: r.reals(r.part_of(shape)))),
    "index_put_number": (index_put, put_arguments(lambda r, shape: 1.5)),
    "scatter_number": (torch.scatter, scatter_arguments(lambda r, sizes: -2.5)),
    "scatter_add": (torch.scatter_add, scatter_arguments(lambda r, sizes: r.reals(sizes))),
    "index_add": (
        lambda x, dim, index, source, alpha: x.index_add(dim, index, source, alpha=alpha),
        index_add_arguments,
    ),
}


class Indexing(unittest.TestCase):
    def test_indexing(self):
        check_operations(self, INDEXING)

    def test_writes_through_views(self):
        check_operations(self, {"writes": (writes, writes_arguments)}, ("double", "float"))
