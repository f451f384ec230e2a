// Completes the form's fields with the cluster's names, as `/names` gives them.

import { combobox } from "./combobox.js";
import { $, search } from "./elements.js";
import { protocolSuffix, shortPort } from "./question.js";

/** How kubectl spells each kind. The first spelling is the one that is filled in. */
const SPELLINGS = {
  Service: ["svc", "service", "services"],
  Deployment: ["deploy", "deployment", "deployments"],
  StatefulSet: ["sts", "statefulset", "statefulsets"],
  DaemonSet: ["ds", "daemonset", "daemonsets"],
  Job: ["job", "jobs"],
  Node: ["node", "no", "nodes"],
  Pod: ["pod", "po", "pods"],
};
const TARGET_KINDS = ["Service", "Node", "Pod"];
const CLIENT_KINDS = ["Deployment", "StatefulSet", "DaemonSet", "Job", "Node", "Pod"];
const MOST_OF_ONE_KIND = 20;
const MOST_OF_EACH_KIND = 5;

const field = (name) => $(`#filters [name=${name}]`);
const typeOf = (kind) => SPELLINGS[kind][0];
const hintOf = (...parts) => parts.filter(Boolean).join(" · ");

async function findNames(kinds, prefix, signal) {
  const limit = kinds.length === 1 ? MOST_OF_ONE_KIND : MOST_OF_EACH_KIND;
  const values = { kind: kinds.join(), prefix, namespace: field("namespace").value.trim(), limit };
  const response = await fetch(`names${search(values)}`, { signal });
  if (!response.ok) throw new Error(`names gave status ${response.status}`);
  return response.json();
}

/** `svc/ap` asks for Services alone, and `ap` for all of `kinds`. */
function findTyped(kinds, text, signal) {
  const [type, ...rest] = text.split("/");
  const kind = rest.length > 0 && kinds.find((kind) => SPELLINGS[kind].includes(type.toLowerCase()));
  return kind ? findNames([kind], rest.join("/"), signal) : findNames(kinds, text, signal);
}

/** A client such as `deploy/web` is in the form's namespace, and must stay the same client when that changes. */
function moveToNamespace(namespace) {
  const [client, before] = [field("client"), field("namespace").value.trim()];
  const [type, name, more] = client.value.trim().split("/");
  const isRelative = name && !more && !SPELLINGS.Node.includes(type);
  if (isRelative && before && before !== namespace) client.value = `${type}/${before}/${name}`;
  field("namespace").value = namespace;
}

function targetOptions({ kind, namespace, name, node, ports = [] }, typedPort) {
  const host = kind === "Node" ? name : `${typeOf(kind)}/${name}`;
  const option = (text, portName) => ({
    text,
    hint: hintOf(portName, namespace ?? kind, node),
    choose() {
      if (namespace) moveToNamespace(namespace);
      field("to").value = text;
    },
  });
  // The user goes on to type the port.
  if (ports.length === 0) return typedPort === undefined ? [option(`${host}:`)] : [];
  const isTyped = ({ name = "", port }) =>
    [shortPort(port), name + protocolSuffix(port.protocol)].some((text) => text.startsWith(typedPort ?? ""));
  return ports.filter(isTyped).map(({ name, port }) => option(`${host}:${shortPort(port)}`, name));
}

async function suggestTargets(text, signal) {
  const [host, typedPort] = text.split(":");
  const { names, hasMore } = await findTyped(TARGET_KINDS, host, signal);
  // Once the port is being typed, the name is whole.
  const isWhole = typedPort !== undefined;
  const meant = names.filter(({ name }) => !isWhole || name === host.split("/").at(-1));
  return { options: meant.flatMap((found) => targetOptions(found, typedPort)), hasMore: hasMore && !isWhole };
}

function clientOption({ kind, namespace, name, node }) {
  return {
    text: `${typeOf(kind)}/${name}`,
    hint: hintOf(namespace ?? kind, node),
    choose() {
      // A target that is already there depends on the form's namespace, even on an empty one.
      if (namespace && !field("to").value.trim()) field("namespace").value = namespace;
      const isElsewhere = namespace && namespace !== field("namespace").value.trim();
      field("client").value = [typeOf(kind), isElsewhere && namespace, name].filter(Boolean).join("/");
    },
  };
}

async function suggestClients(text, signal) {
  const { names, hasMore } = await findTyped(CLIENT_KINDS, text, signal);
  return { options: names.map(clientOption), hasMore };
}

/** A filter may have several values, joined by commas. The last one is completed. */
function completePlainNames(input, kind) {
  combobox(input, async (text, signal) => {
    const values = text.split(/\s*,\s*/);
    const { names, hasMore } = await findNames([kind], values.pop(), signal);
    const option = ({ name }) => ({ text: name, choose: () => (input.value = [...values, name].join()) });
    return { options: names.map(option), hasMore };
  });
}

export function completeNames() {
  combobox(field("to"), suggestTargets);
  combobox(field("client"), suggestClients);
  completePlainNames(field("namespace"), "Namespace");
  completePlainNames(field("node"), "Node");
}
