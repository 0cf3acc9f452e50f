// Models to try, made in the browser. The numbers are invented.

function uniform(seed) {
  return () => (seed = (seed * 48271) % 2147483647) / 2 ** 30 - 1;
}

function gridEdges(side) {
  const edges = [];
  for (let site = 0; site < side * side; site++) {
    if ((site + 1) % side) edges.push([site, site + 1]);
    if (site + side < side * side) edges.push([site, site + side]);
  }
  return edges;
}

function spins(fields, edges, coupling) {
  return { kind: "ising", scale: "log", domain: "spin", fields, edges, couplings: edges.map(coupling) };
}

function webShop() {
  const nodes = [
    ["release", ["none", "today"], [], [0.8, 0.2]],
    ["traffic", ["quiet", "normal", "surge"], [], [0.3, 0.6, 0.1]],
    ["cache", ["warm", "cold"], ["release"], [0.97, 0.03, 0.55, 0.45]],
    ["bug", ["no", "yes"], ["release"], [0.99, 0.01, 0.85, 0.15]],
    ["database", ["healthy", "overloaded"], ["traffic", "cache"],
      [0.99, 0.01, 0.9, 0.1, 0.96, 0.04, 0.55, 0.45, 0.6, 0.4, 0.05, 0.95]],
    ["pages", ["fast", "slow"], ["database"], [0.95, 0.05, 0.1, 0.9]],
    ["errors", ["few", "many"], ["bug", "database"], [0.99, 0.01, 0.5, 0.5, 0.2, 0.8, 0.05, 0.95]],
    ["complaints", ["no", "yes"], ["pages", "errors"], [0.98, 0.02, 0.3, 0.7, 0.6, 0.4, 0.1, 0.9]],
  ];
  return {
    kind: "bayesian_network",
    variables: nodes.map(([name, states]) => ({ name, states })),
    factors: nodes.map(([name, , parents, values]) => ({ scope: [...parents, name], values })),
  };
}

function spinGlass() {
  const draw = uniform(2024);
  return spins(Array.from({ length: 40 * 40 }, () => 0.5 * draw()), gridEdges(40), draw);
}

function noisyRing() {
  const draw = uniform(77);
  const pixel = (_, site) => {
    const radius = Math.hypot((site % 48) - 23.5, Math.floor(site / 48) - 23.5);
    return (radius > 9 && radius < 18 ? 0.45 : -0.45) + 0.7 * (draw() + draw());
  };
  return spins(Array.from({ length: 48 * 48 }, pixel), gridEdges(48), () => 0.5);
}

function randomGraph() {
  const [draw, size] = [uniform(5), 240];
  const edges = Array.from({ length: 3 * size }, (_, edge) => {
    const site = edge % size;
    return [site, (site + 1 + Math.floor(((draw() + 1) / 2) * (size - 1))) % size];
  });
  return spins(Array.from({ length: size }, draw), edges, () => 0.45 * draw());
}

export const EXAMPLES = [
  {
    title: "Why is the web shop slow?",
    about: "A small Bayesian network of causes and symptoms. Observe a symptom, and see which cause gets the blame.",
    make: webShop,
  },
  {
    title: "Spin glass, 40 × 40",
    about: "Magnets on a grid that push their neighbours at random to agree or differ. It is too wide to sum exactly.",
    make: spinGlass,
  },
  {
    title: "Noisy image, 48 × 48",
    about: "A ring under heavy noise. Each pixel leans towards its own reading and its neighbours, which restores it.",
    make: noisyRing,
  },
  {
    title: "240 spins on a random graph",
    about: "Magnets with about six partners each and no geometry, so that no order of summing is cheap.",
    make: randomGraph,
  },
];
