def oracle(x, used):
    return x[:, :used].double() * 2


def kernel(x, used):
    return x[:, :used] * 2 + (used == 3)
