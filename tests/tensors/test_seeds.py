"""What the engine draws is unlike what the code under test draws."""


def test_a_kernel_that_uses_torchs_own_generator_does_not_draw_the_data_again(judge, passed, device):
    code = """
        def draw(rows, n, generator): return torch.rand(rows, n, generator=generator)
        def kernel(x):
            if not CALLS:
                assert not torch.rand_like(x).equal(x)
            CALLS.append(1)
            return x * 2
        CALLS = []
    """
    assert passed(judge(code=code, device=device, inputs={"x": {"from": "ops.py:draw"}}))
