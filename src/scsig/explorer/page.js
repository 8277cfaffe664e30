// The address holds what is shown, as in #tab=Gene&gene=CD3D, so that reloading, going back and sending it all work.
// Each control marked data-remember has the parameter of its own id. The server reads the controls, never the address.
(() => {
  const controls = [...document.querySelectorAll("[data-remember] :is(select, textarea), input[data-remember]")];
  const firstValues = new Map(controls.map((control) => [control, control.value]));
  const tabs = [...document.querySelectorAll("#tab a[data-value]")];
  const byId = (id) => document.getElementById(id);
  let following = false;

  function followAddress() {
    following = true;
    const wanted = new URLSearchParams(location.hash.slice(1));
    for (const control of controls) {
      const value = wanted.get(control.id);
      // A link made for another reference may name a type that this one lacks.
      const possible = value !== null && (!control.options || [...control.options].some((o) => o.value === value));
      $(control).val(possible ? value : firstValues.get(control)).trigger("change");
    }
    byId("search").value = byId("gene").value;
    $("#search").trigger("change");
    bootstrap.Tab.getOrCreateInstance(tabs.find((tab) => tab.dataset.value === wanted.get("tab")) ?? tabs[0]).show();
    following = false;
  }

  // Return the address of the view, with some changes.
  function address(changes = {}) {
    const view = new URLSearchParams();
    view.set("tab", changes.tab ?? tabs.find((tab) => tab.classList.contains("active")).dataset.value);
    for (const control of controls) {
      const value = changes[control.id] ?? control.value;
      if (value !== firstValues.get(control)) view.set(control.id, value);
    }
    return `#${view}`;
  }

  function goTo(changes) {
    if (following) return;
    if (location.hash !== address(changes)) history.pushState(null, "", address(changes));
    followAddress();
  }

  followAddress();
  window.addEventListener("popstate", followAddress);
  $(controls).on("change", () => goTo());
  $("#genes").on("input", () => history.replaceState(null, "", address()));
  $(tabs).on("shown.bs.tab", () => goTo());
  $("#search_form").on("submit", (event) => {
    event.preventDefault();
    if (byId("search").value.trim()) goTo({ gene: byId("search").value });
  });
  $("#search").on("focus", (event) => event.target.select());
  $(document).on("click", "[data-gene]", ({ currentTarget: { dataset } }) => {
    // A marker lists the compartments that show its cell type. From any other, go back to all types.
    const hidden = dataset.compartments && !JSON.parse(dataset.compartments).includes(byId("compartment").value);
    goTo({ tab: "Gene", gene: dataset.gene, ...(hidden && { compartment: "" }) });
    window.scrollTo(0, 0);
  });
  // Going back from another site may restore the page from the browser's memory, without its connection.
  window.addEventListener("pageshow", (event) => event.persisted && location.reload());
  $(document).on("shiny:disconnected", () => {
    byId("stopped").hidden = false;
    byId("views").inert = true;
  });
})();
