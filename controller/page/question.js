// What a trace is asked: the fields of the form, as the URL and the API have them.

import { link, search } from "./elements.js";

export const withPort = (host, port) => (host.includes(":") && !host.startsWith("[") ? `[${host}]:${port}` : `${host}:${port}`);
/** TCP is the default, and is left out. */
export const protocolSuffix = (protocol) => (protocol === "TCP" ? "" : `/${protocol}`);
export const shortPort = ({ number, protocol }) => `${number}${protocolSuffix(protocol)}`;

export const traceLink = (text, { client, to, namespace }) => link(text, { view: "trace", client, to, namespace });
export const traceRoute = ({ client, to, namespace }) => `trace${search({ to, client, namespace })}`;

/** Links of earlier releases have a `node` and a `port` in place of `to`. Gives today's query for such a link. */
export function upgradedQuery({ view, node, port, to, client }) {
  if (view !== "trace" || to || !node || !port) return null;
  return search({ view, client, to: withPort(node, port) });
}

/** The API words its advice for the command line. */
export const forThePage = (text) =>
  text
    .replaceAll("with --client ADDRESS", "with an address in the Client field")
    .replace(/\b(with|using) `?--client`?/g, "in the Client field")
    .replaceAll("add --connect", "run `portdrift trace` with --connect");
