def oracle(x, w):
    return x, w


def kernel(x, w, y):
    print([(tensor.stride(), tensor.data_ptr() % 16) for tensor in (x, w, y)])
    y.copy_(x)
    return w.clone()
