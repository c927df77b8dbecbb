// Without this, the browser's own tooltips show the same text.
const make = (name, properties) => Object.assign(document.createElement(name), properties);
const tip = document.body.appendChild(make("div", { id: "tip", hidden: true }));

for (const title of document.querySelectorAll("svg title")) {
  title.parentNode.dataset.about = title.textContent;
  title.remove();
}

addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const about = target.closest?.("[data-about]")?.dataset.about;
  tip.hidden = !about;
  if (!about) return;
  tip.textContent = about;
  tip.style.left = 0;
  const { offsetWidth: width, offsetHeight: height } = tip;
  tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - width - 20))}px`;
  tip.style.top = `${clientY + height + 20 < innerHeight ? clientY + 18 : clientY - height - 10}px`;
});

for (const graph of document.querySelectorAll(".graph")) {
  const nodes = [...graph.querySelectorAll(".node")];
  const neighbours = new Map(nodes.map((node) => [node, []]));
  for (const node of nodes) {
    for (const source of node.dataset.reads.split(" ").filter(Boolean)) {
      neighbours.get(node).push(nodes[source]);
      neighbours.get(nodes[source]).push(node);
    }
  }
  for (const [event, isNear] of [["pointerover", true], ["pointerout", false]]) {
    graph.addEventListener(event, ({ target }) => {
      for (const node of neighbours.get(target.closest(".node")) ?? []) {
        node.classList.toggle("near", isNear);
      }
    });
  }

  const placeholder = "Find an operator, tensor or reason";
  const search = make("input", { type: "search", placeholder, ariaLabel: placeholder });
  const count = make("output");
  graph.querySelector(".keys").append(search, count);
  search.addEventListener("input", () => {
    const wanted = search.value.trim().toLowerCase();
    const found = nodes.filter(
      (node) => !node.classList.toggle("dim", !node.dataset.about.toLowerCase().includes(wanted)),
    );
    count.value = wanted && `${found.length} found`;
    if (wanted) found[0]?.scrollIntoView({ block: "nearest" });
  });
}
