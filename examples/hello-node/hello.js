// Answers every request with which instance it is.
const http = require("node:http");

const { PORT, VCAP_APP_HOST, UPKEEP_INDEX, UPKEEP_AGENT } = process.env;

http
  .createServer((_request, response) => {
    response.setHeader("Content-Type", "text/plain");
    response.end(`Hello from Node instance ${UPKEEP_INDEX} on ${UPKEEP_AGENT}\n`);
  })
  .listen(PORT, VCAP_APP_HOST, () => console.log(`listening on port ${PORT}`));
