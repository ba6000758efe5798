"""Small models, on simulated data, that between them take every path through the changes of coordinates."""

import numpy as np

from mixlang.compiler.pipeline import check_model
from mixlang.data.read import read_table
from mixlang.syntax.parser import parse_program


def simulate_dataset(rows=120, seed=1):
    rng = np.random.default_rng(seed)
    room = rng.permutation(np.arange(rows) % 12)
    item, x = rng.integers(0, 5, rows), rng.normal(size=rows)
    eta = 0.5 * x + rng.normal(size=12)[room] + rng.normal(size=6)[room // 2] + rng.normal(size=5)[item]
    return {
        **{"room": room, "school": room // 2, "town": room // 4, "item": item, "x": x},
        "rival": (room + rng.integers(1, 12, rows)) % 12,
        "row": np.arange(rows),
        "size": 1.0 + room % 5,
        "year": 2000.0 + rng.integers(0, 9, rows),
        "y": 3 + eta + rng.normal(size=rows),
        "hit": (eta + rng.logistic(size=rows) > 0).astype(int),
        "count": rng.poisson(np.exp(0.3 * eta)),
        "grade": np.digitize(eta + rng.logistic(size=rows), [-1.5, 0, 1.5]) + 1,
    }


def check_source(source, data=None):
    return check_model(parse_program(source), read_table(simulate_dataset() if data is None else data))


MODELS = {
    "raw years": """
        y[i] ~ N(a + b * year[i], s)
        a, b, s ~ flat()""",
    "crossed": """
        y[i] ~ t(nu, a + b * x[i] + u[room[i]] + v[item[i]], s)
        u[.] ~ N(0, su)
        v[.] ~ t(4, 0, sv)
        a, b, s, su, sv ~ N(0, 5)
        nu ~ Gamma(2, 0.1)""",
    "nested thrice, centred": """
        y[i] ~ N(r[room[i]], s)
        r[j] ~ N(c[school[j]] + g * size[j], sr)
        c[j] ~ N(w[town[j]], sc)
        w[j] ~ N(a, sw)
        a, g, s, sr, sc, sw ~ N(0, 5)""",
    "correlated and nested": """
        hit[i] ~ Bernoulli(p[i])
        logit(p[i]) = a + u[room[i]] + (b + v[room[i]] + k[school[i]]) * x[i]
            + w[room[i]] * x[i]^2 + c[school[i]]
        [u[.], v[.], w[.]] ~ MVNormal(0, Sigma)
        c[.] ~ N(0, sc)
        k[.] ~ N(0, sk)
        a, b, sigma_u, sigma_v, sigma_w, sc, sk ~ N(0, 2)
        R ~ LKJCorr(2)""",
    "non-centred by hand": """
        count[i] ~ Poisson(exp(a + tau * z[room[i]]))
        z[.] ~ N(0, 1)
        a ~ N(0, 0.1)
        tau ~ Exp(1)""",
    "ordinal": """
        grade[i] ~ OrderedLogistic(b * x[i] + u[room[i]], theta)
        u[j] ~ N(0, tau / sqrt(size[j]))
        theta[.] ~ N(0, 3)
        b, tau ~ N+(0, 2)""",
    "free discrimination": """
        grade[i] ~ OrderedProbit(b * x[i] + u[room[i]], theta, disc=exp(d + v[room[i]]))
        u[.] ~ N(0, su)
        v[.] ~ N(0, sv)
        theta[.] ~ N(0, 3)
        b, d, su, sv ~ N(0, 1)""",
    "shared rows and log-normal effects": """
        y[i] ~ N(a + skill[room[i]] - skill[rival[i]], noise[item[i]])
        skill[.] ~ N(0, tau)
        noise[.] ~ LogNormal(m, s)
        a, m, s, tau ~ N(0, 3)""",
    "bounded effects": """
        y[i] ~ N(u[room[i]] + v[item[i]] - w[school[i]], noise[town[i]])
        u[.] ~ N(a, su) T[0, ]
        v[.] ~ t(4, 0, sv) T[-1, 2]
        w[.] ~ Beta(mean=0.4, phi=phi)
        noise[.] ~ Gamma(shape, shape)
        a, su, sv, phi, shape ~ N(0, 3)""",
    "centred hyperparameter": """
        y[i] ~ N(a + u[room[i]], s)
        u[.] ~ Mixture([0.8, 0.2], N(0, tau), N(0, 3))
        a, s, tau ~ N(0, 5)""",
    "latent series": """
        count[i] ~ Poisson(exp(a + e[row[i]]))
        e[.] ~ StationaryAR(N(0, s), phi, time=row[i], by=item[i])
        a, s ~ N(0, 2)
        phi ~ Uniform(-1, 1)""",
    "latent series within groups": """
        count[i] ~ Poisson(exp(a + u[school[i]] + v[school[i]] * x[i] + e[row[i]]))
        e[.] ~ StationaryAR(N(0, s), phi, time=row[i], by=room[i])
        u[.], v[.] ~ N(0, tau)
        a, s, tau ~ N(0, 2)
        phi ~ Uniform(-1, 1)""",
    "reduced rank": """
        y[i] ~ N(a + l1 * f[room[i]] + (l2 * f[room[i]] + m1 * h[room[i]]) * x[i]
            + (l3 * f[room[i]] + m2 * h[room[i]]) * x[i]^2, s)
        f[.], h[.] ~ N(0, 1)
        l1, m1 ~ N+(0, 2)
        a, l2, l3, m2, s ~ N(0, 2)""",
    "pooled scalars": """
        y[i] ~ N(a + b1 * x[i] + b2 * size[i], s)
        b1, b2 ~ N(0, tau)
        a, s, tau ~ N(0, 5)""",
    "bounds, order and shares": """
        y[i] ~ Mixture([w[1], w[2], w[3]], N(m1, s), N(m2, s), N(m3, top))
        w ~ Dirichlet([2, 2, 2])
        ordered(m1, m2, m3) ~ N(3, 3)
        top ~ Uniform(0.5, 4)
        s ~ Uniform(0.1, top)""",
}
