// Appends its maximum heap in Mi to /out/heap twice a second, and exits when /out/exit appears.
const fs = require("fs");
const v8 = require("v8");

setInterval(() => {
  if (fs.existsSync("/out/exit")) {
    fs.rmSync("/out/exit");
    process.exit(0);
  }
  fs.appendFileSync("/out/heap", `${Math.floor(v8.getHeapStatistics().heap_size_limit / 2 ** 20)}\n`);
}, 500);
