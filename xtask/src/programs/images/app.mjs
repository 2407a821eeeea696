// Node's own server, on `localhost`, with axios as its client.

import { createHash } from "node:crypto";
import { resolveSrv, resolveTxt } from "node:dns/promises";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { hostname, userInfo } from "node:os";
import process from "node:process";

import axios from "axios";

/** @returns {Promise<string>} */
async function world() {
  const server = createServer().listen(0, hostname());
  await once(server, "listening");
  server.close();
  const files = ["/etc/certs/key", "/run/app/note"].map((name) => readFileSync(name, "utf8"));
  const records = [await resolveSrv("_mongodb._tcp.db.test"), await resolveTxt("db.test")];
  const words = [userInfo().username, process.env.HOME, process.cwd(), ...files];
  return [...words, JSON.stringify(records)].join(" ");
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @returns {Promise<[number, string]>}
 */
async function answer(request) {
  switch (request.url) {
    case "/world":
      return [200, await world()];
    case "/fetch":
      return [200, (await axios.get("https://files.test/")).data];
    case "/refuse":
      return [413, "too large"];
  }
  const hash = createHash("sha256");
  for await (const piece of request) hash.update(piece);
  // It compares names as they are spelt.
  const key = request.rawHeaders[request.rawHeaders.indexOf("X-API-Key") + 1];
  return [200, [request.method, request.url, key, hash.digest("hex")].join(" ")];
}

createServer(async (request, response) => {
  const [status, body] = await answer(request);
  response.writeHead(status, { "X-API-Version": "1" }).end(body);
}).listen(8000, "localhost");
