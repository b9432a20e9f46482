// The filter's form and its conditions. A filter is {column: {operator: operand}}, as POST /search takes it.

import { createElement, select } from "./results.js";

const OPERATORS = { in: "is", ne: "is not", contains: "contains", lte: "is at most", gte: "is at least" };

function listConditions(filter) {
  return Object.entries(filter).flatMap(([column, operands]) =>
    Object.entries(operands).flatMap(([operator, operand]) => [operand].flat().map((value) => ({ column, operator, value }))),
  );
}

// Several values of one column with "is" are alternatives. With another operator, the last value counts.
function buildFilter(conditions) {
  const filter = Object.create(null);
  for (const { column, operator, value } of conditions) {
    const operands = (filter[column] ??= {});
    operands[operator] = operator === "in" ? [...new Set([...(operands.in ?? []), value])] : value;
  }
  return filter;
}

export function showConditions(filter, onChange) {
  const conditions = listConditions(filter);
  const buttons = conditions.map((condition) => {
    const textContent = `${condition.column} ${OPERATORS[condition.operator] ?? condition.operator} ${condition.value}`;
    const onclick = () => {
      select("#show-filter").focus();
      onChange(buildFilter(conditions.filter((other) => other !== condition)));
    };
    return createElement("button", { type: "button", textContent, ariaLabel: `Remove the filter ${textContent}`, onclick });
  });
  select("#conditions").replaceChildren(...buttons);
}

export function initializeFilterForm(loadColumns, getFilter, onChange) {
  let columns = {};
  const [form, column, operator, value] = ["#filter-form", "#column", "#operator", "#value"].map(select);
  const showValues = () => {
    select("#values").replaceChildren(...columns[column.value].map((cell) => new Option(cell)));
    operator.value = columns[column.value].length ? "in" : "contains";
  };
  const setOpen = (isOpen) => {
    form.hidden = !isOpen;
    select("#show-filter").ariaExpanded = String(isOpen);
    (isOpen ? column : select("#show-filter")).focus();
  };
  operator.append(...Object.entries(OPERATORS).map(([name, label]) => new Option(label, name)));
  column.onchange = showValues;
  select("#show-filter").onclick = async () => {
    if (!form.hidden) return setOpen(false);
    columns = await loadColumns();
    column.replaceChildren(...Object.keys(columns).map((name) => new Option(name, name)));
    showValues();
    setOpen(true);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    const isNumber = ["lte", "gte"].includes(operator.value) && Number.isFinite(Number(value.value));
    const condition = { column: column.value, operator: operator.value, value: isNumber ? Number(value.value) : value.value };
    value.value = "";
    setOpen(false);
    onChange(buildFilter([...listConditions(getFilter()), condition]));
  };
}
