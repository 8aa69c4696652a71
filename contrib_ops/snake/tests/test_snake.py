import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_snake import snake


def test_the_frequency_can_be_learned():
    x = np.linspace(-1, 1, 50)
    gradient, alpha = ol.grad(lambda alpha: xp.mean((snake(x, alpha) - snake(x, 1.3)) ** 2)), 1.0
    for _ in range(200):
        alpha -= 5 * float(gradient(alpha))
    assert (snake.type, round(alpha, 3)) == ("snake.snake", 1.3)
