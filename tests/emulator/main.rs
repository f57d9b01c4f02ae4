//! Serves an empty DynamoDB on a loopback port. Prints its URL, and exits when its input closes.

use std::error::Error;
use std::io;

fn main() -> Result<(), Box<dyn Error>> {
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0);
    });
    let database = dynoxide::Database::memory()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        println!("http://{}", listener.local_addr()?);
        dynoxide::server::serve_on(listener, database).await;
        Ok(())
    })
}
